"""Vocal dereverberation. It needs the `audio` extra, and no picture code imports it."""
