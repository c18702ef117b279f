"""Stored fits: a versioned record of plain values, kept in a file or in a pickle."""
