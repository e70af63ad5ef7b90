"""What each row contributes to the answers of a job with `epsilon`. The gate clips and adds them."""
