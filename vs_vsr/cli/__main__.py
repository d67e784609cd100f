from . import main

if __name__ == "__main__":  # Dask's workers import this file again.
    main()
