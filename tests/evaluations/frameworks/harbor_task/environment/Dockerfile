# The test builds the image, with tests/support/tasks.py.
FROM localhost/bash:1
