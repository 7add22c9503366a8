"""From a photo to a framed face."""
