"""Reads a forecast table from any producer, and aligns it with the observations' sensors and hours."""
