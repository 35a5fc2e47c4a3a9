"""Files in and out, and folders of them."""
