"""What the back ends that run on this machine share: a launcher, its pipes, and a folder for both."""
