"""Links to equipment. Raw values become readings here."""
