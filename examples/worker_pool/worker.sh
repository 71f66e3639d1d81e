# Takes items from todo/ until none is left. A rename is atomic, so no item is taken twice.
mkdir -p done
while item=$(ls todo | head -n 1); [ -n "$item" ]; do
    mv "todo/$item" "done/$item" 2>/dev/null || continue
    echo "task $FLUX_TASK_RANK" > "done/$item"
    headrace job metric backlog="$(ls todo | wc -l)"
done
