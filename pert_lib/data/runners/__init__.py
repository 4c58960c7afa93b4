"""What spreads the chunks over workers and shuffles their records: this machine, or Beam."""
