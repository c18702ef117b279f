"""Fits with an L1 term or very many columns, and paths over the penalty's strength."""
