"""An NLL in SymPy. Only `derive` imports this package, since SymPy is optional."""
