"""What is known of one worker, and what follows from that. Nothing here reads or writes."""
