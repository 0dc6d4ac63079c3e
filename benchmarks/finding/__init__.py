"""How well a real daemon finds what it was taught."""
