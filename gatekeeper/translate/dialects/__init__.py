"""Where each vendor's file keeps its rules, and in which order they take precedence."""
