# A simulation that holds storage only while it writes a checkpoint, so that several take turns.
#   headrace start --detach --config-path storage.toml
#   headrace submit sh simulate.sh a 10; headrace submit sh simulate.sh b 10
set -e
name=$1 steps=$2
step=$(cat "$name.checkpoint" 2>/dev/null || echo 0)
while [ "$step" -lt "$steps" ]; do
    step=$((step + 1))    # the simulation's work goes here
    # If the writing hangs, the storage goes back by itself after a minute.
    headrace job grow --wait --resource storage=80 --for 1m self
    echo "$step" > "$name.new" && mv "$name.new" "$name.checkpoint"
    headrace job shrink --resource storage=80 self
done
