"""Tables or arrays in, a DGLGraph out."""
