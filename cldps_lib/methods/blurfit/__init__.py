"""blurfit: the blur is estimated first, and then refined with the picture under the prior."""
