"""Models written as formulas. Formulaic parses them and supplies transforms and contrasts."""
