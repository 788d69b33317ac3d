import torch
from pytorch_tabnet.tab_model import TabNetClassifier

torch.manual_seed(0)
x = torch.randn(40, 4).numpy()
y = (x[:, 0] > 0).astype(int)
model = TabNetClassifier(
    n_d=4, n_a=4, n_steps=2, n_independent=1, n_shared=1, verbose=0, device_name="cpu"
)
model.fit(
    x[:32],
    y[:32],
    eval_set=[(x[32:], y[32:])],
    eval_metric=["logloss"],
    max_epochs=3,
    patience=0,
    batch_size=16,
    virtual_batch_size=16,
)
print(*(f"{each:.4f}" for each in model.history["loss"]))
print(*(f"{each:.4f}" for each in model.predict_proba(x[32:])[:3, 0]))
print(*(f"{each:.4f}" for each in model.feature_importances_))
