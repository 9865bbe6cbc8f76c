"""Network layers, and the image encoder."""
