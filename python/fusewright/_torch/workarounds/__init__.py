"""Each module mends a place where PyTorch's tracing departs from eager."""
