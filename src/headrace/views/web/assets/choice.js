// The way from ticking jobs to confirming an action, and back.

const boxes = () => [...document.querySelectorAll("tbody input")];

addEventListener("change", ({ target }) => {
  if (target.id === "choose-all") for (const box of boxes()) box.checked = target.checked;
  remember();
});

// Back and Reload keep the ticks and the row by their ids. The browser would go by position, and so
// tick other jobs once the rows have moved.
function remember() {
  const ticked = boxes().flatMap((box) => (box.checked ? box.value : []));
  history.replaceState({ ticked, row: document.activeElement.closest("tr")?.id ?? history.state?.row }, "");
}

addEventListener("click", ({ target }) => target.closest("tbody a") && remember());
for (const box of boxes()) box.checked = history.state?.ticked.includes(box.value);
document.getElementById(history.state?.row)?.querySelector("a").focus({ preventScroll: true });

document.getElementById("back")?.addEventListener("click", (event) => {
  if (history.length < 2) return;
  event.preventDefault();
  history.back();
});

// The answer is sent once, however often it is clicked. Its result replaces the question, so that
// Back does not ask again.
document.getElementById("answer")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  event.submitter.disabled = true;
  let message;
  try {
    const response = await fetch(event.target.action, { method: "POST" });
    if (response.redirected) return location.replace(response.url);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    message = (page.getElementById("message") ?? page.body).textContent;
  } catch {
    message = "No answer came from headrace web. Go back to see whether it was done.";
  }
  Object.assign(document.getElementById("trouble"), { textContent: message, hidden: false });
});
