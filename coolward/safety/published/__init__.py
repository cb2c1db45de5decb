"""The rectifiers of Wang et al. (Safari) as published, weaknesses included. For `simulate` alone."""
