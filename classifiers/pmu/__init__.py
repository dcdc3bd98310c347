"""Grid events from synchrophasors, by way of pseudo-colour images."""
