"""PyTorch programs from `torch.export`."""
