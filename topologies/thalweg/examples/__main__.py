from importlib.resources import files

if __name__ == "__main__":
    print(files("thalweg.examples") / "samples")
