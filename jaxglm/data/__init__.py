"""What users hand in: arrays, frames, labels, formulas and batches."""
