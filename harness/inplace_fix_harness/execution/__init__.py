"""Launches the user's command with the probe loaded and its file writes contained."""
