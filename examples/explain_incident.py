"""Find the surest attack in a table and explain it: python explain_incident.py RUN TABLE.csv PAGE.html"""

import sys

import evidencekit

run, table, page = sys.argv[1:]
detector = evidencekit.Detector(run)

attacks = [verdict for verdict in evidencekit.predict(detector, table) if verdict.attack]
if attacks:
    surest = max(attacks, key=lambda verdict: verdict.confidence)
    [explanation] = evidencekit.explain(detector, table, cases=[surest.id], report=page)
    print(explanation.text)
    for item, importance in explanation.evidence:
        print(f"{importance:+6.2f}  {item.name}: {item.reading} (usually {item.usual_reading})")
else:
    print("No attack found.")
