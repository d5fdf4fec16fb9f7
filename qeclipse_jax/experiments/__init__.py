"""Questions that many trials answer: sweeps, sizing and throughput."""
