"""The `Trending` model, which favours what is popular now, and the choice of how strongly it does so."""
