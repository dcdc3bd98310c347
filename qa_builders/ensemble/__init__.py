"""An ensemble's outputs and fingerprints in, evidence for three decisions out."""
