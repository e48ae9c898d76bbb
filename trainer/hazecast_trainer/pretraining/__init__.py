"""Builds the pretrained starter model that ships with the edge package."""
