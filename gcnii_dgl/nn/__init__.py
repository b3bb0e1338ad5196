"""The layers and models: ordinary torch modules that know nothing of training or files."""
