"""Arrays, and running planned calls on them."""
