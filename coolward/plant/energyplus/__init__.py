"""EnergyPlus as a plant, in lockstep at one-minute steps."""
