// Saving any chart on the page as an SVG file. Charts carry their styles as attributes, so they stand alone.

function addExportButtons() {
  document.querySelectorAll("figure").forEach((figure, position) => {
    const button = Object.assign(document.createElement("button"), { className: "export", textContent: "Save SVG" });
    button.addEventListener("click", () => {
      const text = new XMLSerializer().serializeToString(figure.querySelector("svg"));
      const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
      const download = `${figure.dataset.name ?? `figure-${position + 1}`}.svg`;
      Object.assign(document.createElement("a"), { href, download }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    });
    figure.append(button);
  });
}
