import os

os.write(2, b"giving up at import\n")
os.abort()
