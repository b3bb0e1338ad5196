"""Names and files in, a DGLGraph out."""
