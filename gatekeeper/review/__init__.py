"""Questions about a loaded policy. No verdict of the gate depends on anything here."""
