"""Times HTCondor's ClassAd library. Arguments: a file of ads, then a requirement and a rank for each query."""
import heapq
import json
import sys
import time

import classad2

ads = [classad2.ClassAd(json.loads(line)) for line in open(sys.argv[1])]
for require, rank in zip(sys.argv[2::2], sys.argv[3::2]):
    require, rank, best = classad2.ExprTree(require).eval, classad2.ExprTree(rank).eval, float("inf")
    for _ in range(3):
        start = time.process_time()
        matches = [ad for ad in ads if require(ad) is True]
        heapq.nlargest(10, matches, key=rank)
        best = min(best, time.process_time() - start)
    print(len(matches), best * 1000)
