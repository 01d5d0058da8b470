"""What crosses between controller and worker, and what run files hold. Workers import these modules."""
