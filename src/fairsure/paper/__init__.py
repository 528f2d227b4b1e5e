"""Kuzmin et al. (2023), Uncertainty Estimation for Debiased Models: Does Fairness Hurt Reliability?"""
