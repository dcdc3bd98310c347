"""The window that every model reads, and the classes that it can have."""

CYCLES, PER_CYCLE = 10, 64
SAMPLES = CYCLES * PER_CYCLE
FREQUENCY = 50
RATE = FREQUENCY * PER_CYCLE

EFFECTS = {
    "normal": (),
    "sag": ("sag",),
    "swell": ("swell",),
    "interruption": ("interruption",),
    "harmonics": ("harmonics",),
    "oscillatory_transient": ("oscillation",),
    "impulsive_transient": ("impulse",),
    "flicker": ("flicker",),
    "notch_spike": ("notch_spike",),
    "sag_harmonics": ("sag", "harmonics"),
    "swell_harmonics": ("swell", "harmonics"),
    "flicker_harmonics": ("flicker", "harmonics"),
    "sag_oscillatory_transient": ("sag", "oscillation"),
    "swell_oscillatory_transient": ("swell", "oscillation"),
    "sag_harmonics_oscillatory_transient": ("sag", "harmonics", "oscillation"),
    "swell_harmonics_oscillatory_transient": ("swell", "harmonics", "oscillation"),
    "flicker_sag": ("flicker", "sag"),
}
"""The single effects that each class is composed of, in the order of the models' logits."""
CLASSES = tuple(EFFECTS)
