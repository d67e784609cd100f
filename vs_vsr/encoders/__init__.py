"""Encode video segments, and mux them with the source's other streams."""
