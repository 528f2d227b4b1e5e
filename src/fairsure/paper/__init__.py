"""The data, outputs and published figures of Kuzmin et al. (2023)."""
