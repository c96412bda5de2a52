"""Tables 1 and 2 and Figure 4 of Alberts and Gerostathopoulos, "Measuring Convergence Inertia".

`reference.csv` holds the cells that the paper and its appendix print, and the same cells
recomputed from the authors' raw runs (github.com/EGAlberts/ISOLABandits).
"""
