"""Plans, checks and makes every write to the cluster. The modules, in reading order:

steps      Write, Wait and Stage: the values that a change is made of
wanted     parses and renders a config, and makes a Plan of the result
plan       the wanted objects beside the live ones, and their differences
drift      whether one live object differs from the wanted one
stages     turns a Plan into an Order, the list of stages that remain
forms      temporary variants of workloads and roles, used during a rollout
network    orders the writes to pools, peers and advertisements
speakers/  the stages that move and restart the speakers
takeover   the stages that replace another installer's MetalLB
verdict    collects the holds on an Order, and applies the operator's overrides
guards/    predict the outages and conflicts for which a change is held
rehearse   dry-runs the writes and the new pods
risks      the interruptions that no order avoids, of which `preview` warns
converge   the main loop: judge, execute, and plan again
execute    makes the stages' writes, and polls their waits
waiting    whether a Wait is over, and if not, why
repair     restores deleted or edited objects while a change is held or stuck
trial      the Services that a change could silence, to be confirmed afterwards
undo       rolls back a change that has silenced a Service
removal    uninstalls MetalLB
ties       owner references, by which Kubernetes deletes MetalLB along with the application

docs/contributing/order-of-writes.md says why the stages come in their order.
"""
