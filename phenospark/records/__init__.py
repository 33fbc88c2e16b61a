"""Mentions in the form that the methods compute on: blocks of whole patient records."""
