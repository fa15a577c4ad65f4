"""Translation between a policy and the egress settings of other sandboxes.

table says what each vendor's rules mean; shapes say where its file keeps them.

Import:  syntax -> shape -> source (entries, first match wins) -> lower (allow and deny rules)
Export:  propose entries -> shape -> read the result back as above -> diff it with the policy
         -> drop the entries that allow too much, and go round again

importer and exporter drive the two. model is a vendor's rules as values, and compare finds the
requests on which two policies differ, asking once for each group of twins. ranges is arithmetic.
"""
