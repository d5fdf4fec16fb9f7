"""Sets, the embedding, and the random draws behind them."""
