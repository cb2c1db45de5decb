"""The witness test: the real daemon against a simulated plant, through each fault, judged from the plant's side."""
