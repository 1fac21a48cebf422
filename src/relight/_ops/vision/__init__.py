"""Operators on images, regions and boxes."""
