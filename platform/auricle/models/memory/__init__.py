"""Mode-based memory fusion (Priyasad et al. 2022)."""
